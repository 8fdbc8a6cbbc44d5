"""Which variants to measure, and at which loads. These know a server only through a Lab."""
