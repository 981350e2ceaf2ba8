"""Drawing posts to label, and finding out later what a labelled sample stands for."""
