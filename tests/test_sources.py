"""Files as people and programs save them."""

import bz2
import gzip
import json
import lzma
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from conftest import COLUMNS, assert_same, bandit, shrink

import selbias as sb
from selbias.logs.sources import open_log

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {"user": RANDOM.integers(1, 30, 300), "item": np.arange(300) % 7, "rating": RANDOM.integers(1, 6, 300)}
)
CSV = LOG.to_csv(index=False)


@pytest.fixture(params=["whole", "in blocks"])
def save(request, tmp_path, monkeypatch):
    if request.param == "in blocks":
        shrink(monkeypatch, kept=0, rows=40, chunk=100)

    def write(content, name="log.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def assert_clean(log):
    result = sb.NaiveMean().fit(log)
    assert_same(result, sb.NaiveMean().fit(LOG))
    assert (result.nobs, result.dropped) == (len(LOG), {})


def with_comments(comments, separator="\t", first=False):
    lines = CSV.replace(",", separator).splitlines()
    cells = ["comment", *(comments.get(line, "fine") for line in range(2, len(lines) + 1))]
    return "".join(
        separator.join(pair[:: -1 if first else 1]) + "\n" for pair in zip(lines, cells, strict=True)
    )


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "later", [{}, {41: '"so so'}, {41: 'only 5"'}, {250: 'only 5"'}, {250: '"fine, really"'}]
)
def test_a_stray_quote_names_its_line(save, later, first):
    with pytest.raises(sb.LogError, match="Line 40 of log.csv opens a quote"):
        sb.NaiveMean().fit(save(with_comments({40: '"best ever', **later}, first=first)))


@pytest.mark.parametrize("first", [False, True])
def test_quotes_that_hide_no_row_are_read(save, first):
    comments = dict.fromkeys(range(2, 300, 3), '"one, two, three, four\n\nand ""more""\r\n1,2"')
    assert_clean(save(with_comments(comments | {3: 'a 5" disk', 4: '"so" good'}, ",", first)))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("blank", ["", ",,", ' ,"",\xa0'])
def test_blank_rows_are_told_from_rows_that_lack_the_only_column_in_use(save, ending, blank):
    lines = LOG.assign(rating=LOG["rating"].mask(LOG.index % 3 == 0)).to_csv(index=False).splitlines()
    for rows in (lines, [*lines[:50], blank, *lines[50:], blank]):
        source = open_log(save(ending.join(rows) + ending))
        assert len(source.whole(["rating"], "").frame) == len(LOG)


def test_a_row_with_only_unused_cells_is_counted_and_a_blank_one_is_not(save):
    result = sb.NaiveMean().fit(save(CSV + "\n,,\n \n9,,\n" + '"","",""\n\n'))
    assert (result.nobs, result.dropped) == (300, {"missing item": 1})


@pytest.mark.parametrize("separator", [",", "\t", ";", " ", "   ", "::"])
def test_a_file_with_no_header_is_read_with_columns(save, separator):
    text = LOG.assign(time=881250949).to_csv(index=False, header=False).replace(",", separator)
    assert_clean(sb.LogFile(save(text, "u.data"), columns=["user", "item", "rating"]))


def test_data_are_not_offered_as_a_header(save):
    path = save("".join(f"U{user},Film {item},{rating}\n" for user, item, rating in LOG.to_numpy()))
    with pytest.raises(sb.LogError, match="No header.*--columns"):
        sb.NaiveMean().fit(path)
    with pytest.raises(sb.LogError, match="fewer than the 4 columns"):
        sb.NaiveMean().fit(sb.LogFile(path, columns=["user", "item", "rating", "time"]))


@pytest.mark.parametrize(
    "header",
    [
        "user_id:token,item_id:token,rating:float",
        "reviewerID,asin,overall",
        "user_id,business_id,stars",
        "User-ID,ISBN,Book-Rating",
    ],
)
def test_the_headers_of_public_data_are_recognised(save, header):
    estimator = sb.CrossedEffectsEstimator()
    assert_same(estimator.fit(save(CSV.replace("user,item,rating", header))), estimator.fit(LOG))


def test_containers_are_read_or_refused_by_format(save, tmp_path):
    for name, pack in {"a.csv.xz": lzma, "A.CSV.GZ": gzip, "a.bz2": bz2}.items():
        assert_clean(save(pack.compress(CSV.encode()), name))
    LOG.to_parquet(tmp_path / "a.parquet.gzip", compression="gzip")
    LOG.to_feather(tmp_path / "a.feather")
    LOG.to_json(tmp_path / "a.json", orient="records", indent=2)
    LOG.to_json(tmp_path / "a.jsonl.zip", orient="records", lines=True)
    for name in ("a.parquet.gzip", "a.feather", "a.json", "a.jsonl.zip"):
        assert_clean(tmp_path / name)

    with zipfile.ZipFile(tmp_path / "a.jsonl.zip", "a") as archive:
        archive.writestr("movies.csv", CSV)
    LOG.to_pickle(tmp_path / "a.pkl")
    LOG.to_csv(tmp_path / "a.tar.gz")
    save(gzip.compress(CSV.encode())[:-20], "cut.csv.gz")
    causes = {
        "a.jsonl.zip": "holds 2 files",
        "a.pkl": "format",
        "a.tar.gz": "format",
        "cut.csv.gz": "cannot be read",
    }
    for name, cause in causes.items():
        with pytest.raises(sb.LogError, match=cause) as refusal:
            sb.NaiveMean().fit(tmp_path / name)
        assert str(refusal.value).isprintable()
    with pytest.raises(sb.LogError, match="for text files"):
        sb.NaiveMean().fit(sb.LogFile(tmp_path / "a.feather", encoding="cp1252"))


@pytest.mark.parametrize(("encoding", "label"), [("cp1252", "café"), ("cp1251", "чай"), ("shift_jis", "表")])
@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_an_encoding_is_named_and_never_guessed(save, encoding, label, name):
    log = pd.concat([LOG.astype({"item": str}), pd.DataFrame({"user": [1], "item": label, "rating": 2})])
    text = (
        log.to_csv(index=False)
        if name == "log.csv"
        else log.to_json(orient="records", lines=True, force_ascii=False)
    )
    path = save(text.encode(encoding), name)
    with pytest.raises(sb.LogError, match="(?i)not UTF-8.*--encoding"):
        sb.NaiveMean().fit(path)
    assert sb.NaiveMean().fit(sb.LogFile(path, encoding=encoding)).params[label] == 2


def test_a_stray_byte_in_an_unused_column_garbles_no_label(save):
    path = save("item,rating,note\ncafé,4,\nthé,2,it".encode() + b"\x92s\n")
    assert sb.NaiveMean().fit(path).params.to_dict() == {"café": 4, "thé": 2}


def test_json_keys_and_types_may_change_from_record_to_record(save):
    records = LOG.to_dict("records")
    records[10] |= {"extra": [1]}
    records[11] |= {"extra": "one", "other": float("nan")}
    records[-1] |= {"late": 1}
    path = save("\n".join(map(json.dumps, records)) + "\n\n", "log.jsonl")
    assert_clean(path)
    assert open_log(path).header[-1] == "late"
    with pytest.raises(sb.LogError, match="not whole JSON"):
        sb.NaiveMean().fit(save(path.read_text()[:-9], "cut.jsonl"))


def test_a_folder_is_read_with_its_links_and_its_partitions_typed_by_column(tmp_path):
    for name, rating in {
        "t/item=7": 1,
        "t/item=007": 2,
        "t/item=a%20b": 3,
        "t/item=__HIVE_DEFAULT_PARTITION__": 4,
        "far": 5,
    }.items():
        (tmp_path / name).mkdir(parents=True)
        pd.DataFrame({"rating": [rating] * 2}).to_parquet(tmp_path / name / "000000_0")
    (tmp_path / "t" / "item=9").symlink_to(tmp_path / "far")
    for name in ("README.md", "_SUCCESS"):
        (tmp_path / "t" / name).write_text("done")
    result = sb.NaiveMean().fit(tmp_path / "t")
    assert result.params.to_dict() == {"007": 2, "7": 1, "9": 5, "a b": 3}
    assert result.dropped == {"missing item": 2}
    (tmp_path / "t" / "item=7" / "part.csv").write_text(CSV)
    with pytest.raises(sb.LogError, match="part.csv cannot be read"):
        sb.NaiveMean().fit(tmp_path / "t")


@pytest.mark.parametrize(
    ("sign", "name"), [("_delta_log/0.json", "Delta"), ("metadata/v1.metadata.json", "Iceberg")]
)
def test_a_table_that_keeps_deleted_rows_is_refused_by_name(sign, name, tmp_path):
    LOG.to_parquet(tmp_path / "data", partition_cols=["user"])
    (tmp_path / sign).parent.mkdir()
    (tmp_path / sign).write_text("{}")
    for folder in (tmp_path, tmp_path / "data"):
        with pytest.raises(sb.LogError, match=name):
            sb.NaiveMean().fit(folder)


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_file_that_grows_between_passes_is_an_error(name, tmp_path):
    write = pd.DataFrame.to_csv if name == "log.csv" else pd.DataFrame.to_parquet
    write(bandit().log[:2000], tmp_path / name)
    source = open_log(tmp_path / name)
    result = sb.Joint2SLS(**COLUMNS).fit(source)
    write(bandit().log, tmp_path / name)
    with pytest.raises(sb.LogError, match="changed while"):
        result.decision_impact(source)


@pytest.mark.parametrize("column", ["reward", "arm", None])
def test_a_dask_frame_may_reorder_its_rows_between_passes_but_not_change_them(column):
    log, estimator, random = bandit().log, sb.Joint2SLS(**COLUMNS), np.random.default_rng(0)

    def disturb(part):
        other = part.take(random.permutation(len(part)))
        return other if column is None else part.assign(**{column: other[column].array})

    frame = dd.from_pandas(log, npartitions=3).map_partitions(disturb)
    if column is None:
        assert_same(estimator.fit(frame), estimator.fit(log))
    else:
        with pytest.raises(sb.LogError, match="changed between"):
            estimator.fit(frame)


def test_unused_polars_columns_are_never_converted():
    frame = pl.from_pandas(LOG).with_columns(
        pl.Series("tags", [[1, 2]] * 300), pl.Series("things", [object()] * 300, pl.Object)
    )
    assert_clean(frame)
    assert (
        len(sb.NaiveMean().fit(frame.with_columns(pl.col("item").cast(str).cast(pl.Categorical))).params) == 7
    )
    for name in ("tags", "things"):
        with pytest.raises(sb.LogError, match=name):
            sb.NaiveMean(item=name).fit(frame)


def test_a_total_below_the_table_is_refused_but_an_item_called_total_is_read(save, tmp_path):
    pd.concat([LOG, LOG.sum().to_frame().T.assign(user="Total")]).to_excel(tmp_path / "log.xlsx", index=False)
    for path in (save(CSV + "Total,897,903\n,,\n"), tmp_path / "log.xlsx"):
        with pytest.raises(sb.LogError, match="last row .* is a total"):
            sb.NaiveMean().fit(path)
    assert sb.NaiveMean().fit(save("item,rating\nTotal,1\nTotal,2\n")).params["Total"] == 1.5


@pytest.mark.parametrize(
    "text",
    [
        "Export,March\nthing,thumb\na,1\nb,0\n",
        "thing,thumb\na,up\nb,0\nb,down\na,up\n",
        "thing,thumb\na,up\nb,down\n",
        ",thing,thumb\n0,a,up\n1,b,down\n",
    ],
)
def test_a_header_of_unknown_names_is_found(save, text):
    assert sb.NaiveMean(item="thing", rating="thumb").fit(save(text)).params.to_dict() == {"a": 1, "b": 0}
