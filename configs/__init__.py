"""The shipped configs. Installed as cmlreid_jax.configs."""
