"""Small trials on copies, which confirm a cause and measure what it costs."""
