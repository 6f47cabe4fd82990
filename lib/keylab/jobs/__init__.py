"""The jobs: one package each, with its model, workload, layouts and pitfalls."""
