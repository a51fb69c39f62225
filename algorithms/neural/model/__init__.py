"""The learnt model of a task, which all model-based agents share."""
