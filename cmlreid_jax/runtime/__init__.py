"""The machines that a job runs on: devices, precision, mesh and hosts."""
