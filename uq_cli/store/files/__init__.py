"""Each file format, as a `File` of named arrays. Nothing here knows what an array is for."""
