def test_a_job_moves_on_when_its_account_runs_out(fleet):
    fleet.cassette("failover")
    fleet.add_profiles("a", "b")

    answer = fleet.ask("Run the task", "--profile", "a,b", "--allowed-tools", "Bash")

    assert answer == "The task is finished: step one done."
    assert [(request.profile, request.status) for request in fleet.api.requests][-2:] == [("a", 429), ("b", 200)]
