"""A fake Kubernetes cluster, with fake agents and Triton servers, on which the real controller runs in virtual time.

    def test_a_bad_version_is_rolled_back(env):  # env is a FakeCluster
        web = env.serve(replicas=3)
        web.release("fails 1")
        assert web.settle() == "LoadFailed"

The fakes stand in for the controller's three transports and its clock, and for none of its logic. Time moves only
inside `run`, `run_until` and `settle`, and the rules in `invariants` are checked while it does.
"""
