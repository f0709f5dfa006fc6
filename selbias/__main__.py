from selbias.cli import app

app(prog_name="selbias")
