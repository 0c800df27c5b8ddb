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
slurm_user: slurm        # Slurm's SlurmUser, who sees every job, so that `node-agent mail` can

web:
  url: null              # the pages' address in links and mail, such as a portal's or a proxy's;
                         # null is that of web.listen, or else the first `url`
  listen: null           # also serve the pages with no TLS, to this machine: "127.0.0.1:9819"
  proxy_header: null     # in which a proxy names the user, such as X-Forwarded-User
  proxy_secret_file: null  # has the secret that the proxy sends in X-Proxy-Secret

sacct: auto              # the program; auto asks it if it is in the PATH, and false never
sacct_interval: 1m

keep_details: 1y         # each job's report, and its row in `jobs --ended`
keep_sums: null          # what `usage` needs; null is for ever
