"""Between the task's units and the networks', in torch and NumPy alone."""
