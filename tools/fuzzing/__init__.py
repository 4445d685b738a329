"""Seeds for the fuzz targets of tests/fuzz, and a driver for them."""
