"""A real kube-apiserver and etcd on loopback."""
