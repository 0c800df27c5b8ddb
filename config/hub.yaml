# The hub's settings, each at its default. It reads /etc/node-agent/hub.yaml if it is there, or the
# file given to --config. Flags override the file. A change needs a restart of the hub.

listen: null             # HOST:PORT for TLS; null is as at the last start, and at first ":9818"
url: []                  # what `hub join` tells the nodes; empty is this machine's name and that port
database: null           # postgresql://USER@HOST/NAME; null is as at the last start, and at first
                         # SQLite. Anyone can read this file: put a password in the hub's ~/.pgpass.
certificate: null        # the site's own, with its chain; null is the one that the hub makes
key: null

support_group: null      # its members see every job
account_viewers: {}      # who else sees an account's jobs: {physics: [alice, 1002]}

sacct: auto              # the program; auto asks it if it is in the PATH, and false never
sacct_interval: 1m

keep_details: 1y         # each job's report, and its row in `jobs --ended`
keep_sums: null          # what `usage` needs; null is for ever
