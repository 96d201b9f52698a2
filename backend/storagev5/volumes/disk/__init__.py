"""The default volume: the files of a `.claude` directory, where and as they are."""
