"""What grid_sample reads, and the gradient that it sends to its grid."""
