"""Numbers for kernels and gradient fields, and plotly figures of them."""
