"""Studies: training runs compared on holdout periods. Only `compare --test` reads test labels."""
