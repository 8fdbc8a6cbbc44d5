"""The load generator, which takes the place of Perf Analyzer."""
