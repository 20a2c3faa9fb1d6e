"""The steps that the workflows share: options, inputs, scoring and outputs."""
