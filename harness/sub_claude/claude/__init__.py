"""All that is known of Claude Code. Observed on 2.1.358 unless a comment says otherwise."""
