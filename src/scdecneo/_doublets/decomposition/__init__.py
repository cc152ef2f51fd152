"""The decomposition of doublets into the singlets that they resemble."""
