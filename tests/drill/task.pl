# Every task of the drill: task.pl ROLE ALLOCATION TASK RUN HABIT...
#
# The first four arguments tell the judge whose process this is. RUN is the PID of the run's main
# process, or "-" in that process itself.
my ($role, $allocation, $task, $run, @habits) = @ARGV;
my %habit = map { $_ => 1 } @habits;
$run = $$ if $role eq 'main';
$| = 1;

sub nap { select undef, undef, undef, shift }
sub become { exec $^X, __FILE__, shift, $allocation, $task, $run or die "exec: $!" }

# Leaves the session, the parent, the folder, the variables and the logs.
sub daemonize {
    require POSIX;
    POSIX::setsid();
    POSIX::_exit(0) if fork;
    chdir '/';
    %ENV = ();
    open STDOUT, '>', '/dev/null';
    open STDERR, '>', '/dev/null';
}

nap 1000 while $role eq 'child' or $role eq 'daemon';
while ($role eq 'relay') { nap 0.5; exit if fork }

exit 3 if $habit{Fails} or -e "$ENV{DRILL_ORDERS}/$ENV{NOMAD_JOB_ID}.$task.fail";
print "started\n";
exit 0 if $habit{Finishes};
$SIG{USR1} = sub { exit 3 };
$SIG{INT} = $SIG{TERM} = 'IGNORE' if $habit{IgnoresStop};

if ($habit{Listens}) {
    require Socket;
    my $address = Socket::pack_sockaddr_in($ENV{NOMAD_PORT_http}, Socket::inet_aton('127.0.0.1'));
    socket LISTENER, Socket::AF_INET(), Socket::SOCK_STREAM(), 0;
    bind LISTENER, $address and listen LISTENER, 1 or die "listen: $!";
}
if ($habit{Locks}) {
    open LOCK, '>>', "$ENV{NOMAD_ALLOC_DIR}/$task.lock" and flock LOCK, 6 or die "lock: $!";
}
if ($habit{HasChild}) { fork or become 'child' }
if ($habit{HasRelay}) { my $first = fork or become 'relay'; waitpid $first, 0 }
if ($habit{HasDaemon}) { my $first = fork or do { daemonize; become 'daemon' }; waitpid $first, 0 }
if ($habit{HasZombie}) { fork or exec '/bin/true' }

nap 1000 until $habit{Logs};
for (my $line = 1; ; $line++) { print "line $line\n"; nap 0.2 }
