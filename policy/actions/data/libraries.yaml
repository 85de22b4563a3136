# What library functions do, for inline code. Each key is a function in code/effects/.
# `.name` is a method of anything, which gets its receiver first. A JavaScript name's `Sync` ending is dropped.
functions:
  command: os.system os.popen subprocess.run subprocess.call subprocess.check_call subprocess.check_output
    subprocess.Popen subprocess.getoutput subprocess.getstatusoutput asyncio.create_subprocess_shell pty.spawn
    pexpect.run pexpect.spawn child_process.exec child_process.execFile child_process.spawn execa execa.execa
    execa.execaCommand shelljs.exec Bun.spawn Bun.$ $ zx.$ Deno.Command .system .getoutput
  command-words: asyncio.create_subprocess_exec
  replace-process: os.execv os.execvp os.execve os.execl os.execlp os.posix_spawn os.posix_spawnp
  evaluate: exec eval Function vm.runInThisContext vm.runInNewContext .runInThisContext
  delete-tree: shutil.rmtree os.removedirs send2trash.send2trash distutils.dir_util.remove_tree rimraf
    rimraf.sync rimraf.rimraf fs.remove fs.emptyDir del del.deleteAsync dbutils.fs.rm .rmtree
  delete: os.remove os.unlink os.rmdir fs.rm fs.rmdir fs.unlink Deno.remove .unlink .rmdir
  move: shutil.move os.rename os.replace fs.rename fs.move .rename
  copy: shutil.copy shutil.copy2 shutil.copyfile shutil.copytree fs.copyFile fs.cp fs.copy
  open: open io.open codecs.open fs.open .open
  read: fs.readFile fs.createReadStream Deno.readTextFile Bun.file dotenv.dotenv_values .read_text .read_bytes
  write: fs.writeFile fs.createWriteStream fs.truncate os.truncate Deno.writeTextFile Bun.write .write_text
    .write_bytes
  append: fs.appendFile
  put: .write .writelines .send .sendall .end
  request: requests.get requests.post requests.put requests.patch requests.head requests.delete requests.request
    httpx.get httpx.post httpx.put httpx.delete urllib.request.urlopen urllib.request.Request urllib2.urlopen
    urllib.urlopen urllib.request.urlretrieve http.client.HTTPConnection http.client.HTTPSConnection fetch axios
    axios.get axios.post axios.put axios.delete http.get http.request https.get https.request node-fetch got
  maybe-request: .get .post .put .delete .request
  connect: socket.create_connection net.connect net.createConnection .connect
  attach: os.dup2
  delete-resource: .terminate_instances .delete_bucket .delete_db_instance .delete_db_cluster .delete_stack
    .delete_table .delete_cluster .delete_volume .delete_dataset .delete_namespace .delete_repo .delete_collection
    .recreate_collection .delete_index .delete_container
  sql: .execute .executescript .exec_driver_sql .query .raw .sql .exec .$executeRawUnsafe .$queryRawUnsafe
  decode: base64.b64decode base64.urlsafe_b64decode base64.decodebytes atob
  scramble: zlib.decompress gzip.decompress marshal.loads codecs.decode bytes.fromhex binascii.unhexlify
    base64.b32decode base64.b85decode
  buffer: Buffer.from
  print: print pprint.pprint sys.stdout.write console.log console.error process.stdout.write text
  import: require import __import__ importlib.import_module
  attribute: getattr Reflect.get
  change-directory: os.chdir process.chdir Deno.chdir
  environment: os.getenv os.environ.get Deno.env.get
  join: os.path.join pathlib.Path pathlib.PurePath pathlib.PosixPath path.join path.resolve .joinpath
  absolute: os.path.abspath os.path.realpath .resolve .absolute
  parent: os.path.dirname path.dirname
  working-directory: os.getcwd pathlib.Path.cwd process.cwd Deno.cwd
  home: pathlib.Path.home os.homedir
  temp: tempfile.mkdtemp tempfile.gettempdir tempfile.TemporaryDirectory tempfile.mktemp os.tmpdir
  list-names: os.listdir fs.readdir
  list-paths: os.scandir glob.glob glob.iglob .iterdir .glob .rglob
  walk: os.walk
  same: str String list sorted reversed tuple set compile os.fspath os.path.expanduser os.path.expandvars
    os.path.normpath path.normalize fs.mkdtemp sqlalchemy.text textwrap.dedent util.promisify String.raw
    Promise.all Promise.resolve .expanduser .as_posix .read .decode .encode .strip .trim .toString .text .bind
  split: shlex.split .split
  join-text: .join
  format: .format
  replace: .replace .replaceAll
  extend: .append .push .extend
  character: chr String.fromCharCode

# The same, by bare name, for languages that are only scanned: Perl, Ruby, PHP, Lua, awk, AppleScript, R.
scanned:
  command: system exec popen spawn shell_exec passthru proc_open execute qx run system2 script execSync
  delete-tree: rmtree remove_tree rm_rf rm_r remove_dir remove_entry remove_entry_secure RemoveAll rmSync
  delete: unlink rm rm_f remove delete
  open: open fopen
  read: read readlines foreach readfile file_get_contents file slurp readFileSync readLines
  write: write file_put_contents writeFileSync

# Other names for a JavaScript module.
modules: {fs/promises: fs, fs-extra: fs, graceful-fs: fs, posix: os, builtins: ""}
