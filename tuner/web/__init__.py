"""`tuner serve` and `tuner report`. Only `app`, `api`, `pages` and `server` need the `serve` extra."""
