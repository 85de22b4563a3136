"""Central management: enrolled proxies pull signed policy from a console, and report decisions to it.

Start at `messages`, where `Bundle` holds the policy and controls for one proxy.

The proxy's end is `enrolment`. It pulls bundles (`bundle_sources`), verifies them (`trust`, `signing`),
enforces them (`ManagedPolicies`), sends its log (`report_sender`) and fetches answers to asks (`approvals`).
The console's end is `FleetApi` in `api`, with `bundle_builder` and `report_receiver`.
"""
