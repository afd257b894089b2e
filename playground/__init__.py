"""The page, its server and the command line. None of its Python names are public."""
