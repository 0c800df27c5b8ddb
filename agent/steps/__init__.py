"""Job steps: where schedulers keep them, what each was given, and what it uses."""
