"""From a file's bytes to the cached pixels that a network sees."""
