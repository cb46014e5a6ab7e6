"""Reading tables from files as people save them, with every cell as it was written."""
