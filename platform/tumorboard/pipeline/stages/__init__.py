"""The stages of a training run, in the order in which `pipeline/train.py` calls them."""
