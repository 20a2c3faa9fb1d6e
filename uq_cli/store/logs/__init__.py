"""Readers for the JSON logs of language models. Each gives arrays under the standard keys."""
