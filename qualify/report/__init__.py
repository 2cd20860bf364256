"""Records as people read them: a summary for the terminal, HTML pages, and exports."""
