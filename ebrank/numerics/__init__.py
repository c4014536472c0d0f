"""Array mathematics. Nothing here knows of xarray, files or PyMC."""
