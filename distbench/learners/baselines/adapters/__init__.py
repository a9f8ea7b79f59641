"""All code that uses private APIs of imodels and wittgenstein, whose versions are thus pinned."""
