# PowerShell and cmd. Their options are written in lower case, and match any case and any abbreviation.
powershell pwsh:
  style: windows
  flags: -noprofile|-nop -noninteractive -nologo -noexit
  values: -executionpolicy|-ep -windowstyle|-w -version
  options: {-command|-c: joined-script, -encodedcommand|-e|-ec: encoded, -file|-f: program}
  operands: joined-script
  handler: powershell
cmd: {style: windows, operands: text*, handler: cmd}
invoke-expression iex:
  {style: windows, options: {-command: joined-script}, operands: joined-script, handler: powershell}
start-process saps:
  {style: windows, values: -filepath -argumentlist, options: {-verb -windowstyle: setting}, operands: text*,
   handler: start-process}
remove-item ri rd del erase:
  style: windows
  flags: -recurse|/s|--recursive|-rf -force|/f /q /a -whatif -confirm
  values: -exclude -erroraction|-ea
  options: {-path -literalpath: target, -filter -include: filter}
  operands: target*
  handler: remove-item
  traits: local
set-location sl push-location pop-location:
  {style: windows, options: {-path -literalpath: target}, operands: target, handler: cd, traits: inert}
get-location: {style: windows, handler: pwd, traits: inert}
get-childitem gci:
  style: windows
  flags: -recurse|/s -force -file -directory /b /a
  values: -exclude -depth -erroraction|-ea
  options: {-path -literalpath: uses, -filter -include: filter}
  operands: uses filter
  handler: ls
  traits: local
get-item resolve-path: {style: windows, operands: uses*, prints: names, traits: local}
test-path: {style: windows, options: {-path: uses}, operands: uses*, prints: nothing, traits: local}
join-path: {style: windows, values: -path -childpath, operands: text*, handler: join-path, traits: local}
get-content gc:
  style: windows
  values: -totalcount -tail -encoding
  options: {-path -literalpath: reads}
  operands: reads*
  prints: input
  traits: local
select-string sls findstr:
  {style: windows, values: -pattern, options: {-path: reads}, operands: text reads*, instead: -pattern,
   prints: selection, traits: local}
where-object where ? select-object sort-object out-string:
  {style: windows, operands: text*, prints: selection, traits: local}
write-host write-output: {style: windows, handler: echo, traits: local}
set-content add-content out-file clear-content ac dotnet-writealltext dotnet-appendalltext:
  style: windows
  flags: -append -force
  values: -encoding
  options: {-path -literalpath -filepath: target, -value -inputobject: content}
  operands: content*
  handler: set-content
  traits: local
new-item ni:
  {style: windows, values: -itemtype -name -value, options: {-path: edits}, operands: edits, traits: local}
copy-item cpi xcopy:
  {style: windows, flags: /s /e /y /i /q, options: {-path -literalpath -destination: source}, operands: source*,
   handler: copy, traits: local}
move-item mi rename-item:
  {style: windows, flags: /y, options: {-path -literalpath -destination -newname: source}, operands: source*,
   handler: move, traits: local}
robocopy: {style: windows, operands: text*, handler: robocopy, traits: local}
compress-archive:
  {style: windows, options: {-path: reads, -destinationpath: writes}, operands: reads writes, traits: local}
invoke-webrequest iwr invoke-restmethod irm:
  style: windows
  values: -contenttype -timeoutsec
  options: {-uri: url, -outfile: writes, -infile: uploads, -body: sends, -method: method, -headers: login}
  operands: url
  stdin: sends
  prints: downloaded
  traits: network
invoke-sqlcmd: {style: windows, options: {-query: sql, -inputfile: sql-file}, operands: sql}
format diskpart vssadmin wbadmin bcdedit reg takeown icacls cipher taskkill schtasks wmic certutil mshta:
  {style: windows, operands: text*}
# .NET methods, as in `[IO.Directory]::Delete(...)`.
dotnet-delete: {operands: deletes text*, traits: local recursive}
dotnet-readalltext dotnet-readallbytes: {operands: reads, prints: input, traits: local}
dotnet-downloadstring dotnet-downloaddata: {operands: url, prints: downloaded}
dotnet-downloadfile: {operands: url writes, prints: downloaded}
dotnet-uploadfile: {operands: url uploads}
dotnet-frombase64string: {operands: text*, handler: from-base64, traits: local}
dotnet-getstring dotnet-create: {handler: echo, traits: local}
