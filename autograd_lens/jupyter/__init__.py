"""The magics, the widgets and their messages: the only home of IPython and ipywidgets."""
