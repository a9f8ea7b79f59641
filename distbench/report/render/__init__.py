"""Report blocks, and their rendering as charts, HTML, Markdown and LaTeX."""
