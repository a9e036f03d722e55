"""What each page shows, gathered from the query layer. The server and the report share these."""
