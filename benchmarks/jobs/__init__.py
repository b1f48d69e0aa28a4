"""What is measured. Each job takes the stage and gives figures."""
