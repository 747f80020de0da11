from benchmarks.replicas.proxy import certify as certify
