"""What a pipeline derives from its finished tables: cubes, samples and summaries."""
