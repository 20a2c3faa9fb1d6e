"""An opened set of outputs: loaded from its files, joined, labelled and checked."""
