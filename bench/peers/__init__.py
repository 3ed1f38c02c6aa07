"""The jobs as people write them without Assay. Each module imports only what it needs, so it also runs from cold."""
