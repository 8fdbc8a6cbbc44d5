"""The searches, which choose the variants and loads to measure. They reach a server only through MeasurementCache."""
