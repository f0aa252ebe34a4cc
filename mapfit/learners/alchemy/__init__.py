"""Software Alchemy: any serial estimator, fitted to random chunks and combined."""
