"""The model of stars and thumbs that both debiasers share."""
