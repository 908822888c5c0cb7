package sandbox

// repository makes what git takes for one, and returns its git directory.
func (f *fixture) repository(tree string) string { return f.gitDir(tree + "/.git") }

const plainConfig = "[core]\n\tbare = false\n"

func (f *fixture) gitDir(dir string) string {
	f.write(dir+"/HEAD", "ref: refs/heads/main\n")
	f.write(dir+"/config", plainConfig)
	f.write(dir+"/hooks/pre-push", "the user's")
	f.mkdir(dir + "/objects")
	return dir
}
