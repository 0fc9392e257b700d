"""The probe: each minute it reads the cluster, keeps the clocks and sends notices."""
