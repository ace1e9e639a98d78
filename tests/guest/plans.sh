#!/usr/bin/env bash
# Which tests run in which guest. tests/run reads this, and defines the commands that it uses.
# A name stands for every test whose name starts with it. One that matches no test is an error.
#
# The guest suite runs nowhere else, so its plans name what they leave out: a new test runs unless
# somebody decides otherwise. The other suites run whole on the host, and a guest only repeats some
# of their tests, since each kernel's verifier refuses other things.

# `make test` must fit in 40 minutes, so only `make test-all` runs these. Each names one test.
NOT_IN_CI=(
    compound::example::the_example_goes
    congestion::a_lossy_cable
    deployment::a_job_in_its_own_namespaces
    deployment::a_task_that_ends
    deployment::doctor_finds_a_controller
    deployment::systemd_starts
    deployment::the_unit_sees_a_device
    deployment::the_units_capabilities
    gate::ucx_over_verbs
    hardware::a_function_has_the_rate
    hardware::a_rate_that_cannot
    hardware::the_next_daemon
    hardware::the_selftest
    history::a_stuck_disk
    limits::a_pause_freezes_a_gated_process
    limits::an_ungated_sender
    limits::strict_serves_a_guarantee
    limits::the_monitor_agrees
    module::traffic_goes_on_in_order
    mpi::a_new_ucx
    mpi::a_pause_that_ucx
    slurm::a_job_is_labelled
    slurm::a_record_is_exact_across_kills_when_the_gate
    slurm::a_record_is_exact_across_kills_when_the_kernel
    stacks::libfabric
    stacks::rping
    status::a_limit_that_no_meter
    status::without_the_module
    victims::a_latency_bound
)
# These expect a kernel that lacks most of what cordon uses.
ONLY_ON_5_10=linux_5_10::

# `make test` boots two guests at once, and each leaves out what the other runs.
plan_ci_6_1() {
    tests_of guest | without "${NOT_IN_CI[@]}" "$ONLY_ON_5_10" \
        compound:: counters:: gate:: handover:: hardware:: limits:: module:: mpi:: rdma:: \
        stacks:: status:: \
        sources::the_gate sources::the_selftest sources::uprobes sources::with_gate victims::
    tests_of host | only exactness::threads exactness::a_brief loss::a_tiny \
        targets::a_cgroup targets::a_process recorded_waits::waits_that \
        extras::a_listing_of_every_call
    tests_of invariants | only running::a_process rules::marked
}

plan_ci_6_12() {
    tests_of invariants | only running::a_process rules::marked
    # The tests of rates come last, when the other guest has left them the processors.
    tests_of guest | without "${NOT_IN_CI[@]}" "$ONLY_ON_5_10" invariants:: whole_system:: |
        ending_with status:: victims:: gate:: limits:: mpi::
}

# On 6.1 and on 6.12.
plan_whole() {
    local unsuited=("$ONLY_ON_5_10")
    # On 6.1 a send's completion does not show the wait that perftest sees; see docs/victims.md.
    [ "$1" = 6.12 ] || unsuited+=(victims::a_latency_bound)
    tests_of guest | without "${unsuited[@]}"
    tests_of host | only exactness:: loss:: targets:: older_systems::without_callbacks \
        recorded_waits::sockets recorded_waits::the_sleeping recorded_waits::waits_that \
        extras::a_recording_names extras::a_listing_of_every_call extras::attaching \
        lifecycle::an_attached several_processes::children_are
    tests_of invariants | only running:: rules:: preload::a_static \
        waits::a_hang_in_a_container waits::a_pipe waits::a_stack waits::a_user
}

# Most tests cannot pass on this kernel, so its plan names those that can.
plan_5_10() {
    tests_of guest | only "$ONLY_ON_5_10" rdma::what_a_port_counts counters::only_a_gate \
        module::ftrace compound::behaviour compound::limits compound::malformed \
        limits::the_gate_holds limits::the_module_holds |
        without compound::behaviour::random::with_io_uring
}

# It is there to show that the modules still build and work.
plan_newest() {
    tests_of guest | without "$ONLY_ON_5_10" compound::example:: congestion:: counters:: \
        deployment:: gate:: handover:: slurm:: \
        hardware:: invariants:: limits:: mpi:: rdma:: stacks:: status:: whole_system:: \
        module::removing_a_device module::traffic_goes_on_in_order sources::kprobes \
        sources::the_gate sources::the_selftest sources::uprobes sources::with_gate victims::
}

# On 6.1 and on 6.12, FILTER chooses from these.
plan_any() {
    tests_of guest | without "$ONLY_ON_5_10"
    tests_of host
    tests_of invariants
}
