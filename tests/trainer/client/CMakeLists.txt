cistern_test(client LIBRARIES cistern_client LABELS sanitize)

# Driven by tests/cluster/test_exactly_once.py.
add_executable(counting_client programs/counting_client.cc)
target_link_libraries(counting_client PRIVATE cistern_client)
