"""The `__main__.py` of a bundle, which is the entry point on the head. It is never imported."""

import os
import sys

if __name__ == "__main__":
    from bundled_handshake import JOB_ARGUMENT, verify_software

    with open(sys.argv[0], "rb") as bundle:
        # The bundle contains the user's data. Once unlinked, it is deleted when this process exits.
        os.remove(sys.argv[0])
        if not verify_software(bundle):
            sys.exit(1)
        from distbench.workflow.remote import head

        if JOB_ARGUMENT in sys.argv:
            sys.exit(head.run_job(bundle))
        head.serve_bundle(bundle)
