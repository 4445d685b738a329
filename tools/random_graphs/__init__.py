"""Random graphs over all supported operators, as a test of what exit status 0 is worth."""
