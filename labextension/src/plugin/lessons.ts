/** The launcher's entry: copies the lessons into the user's folder and opens the first. */
import type { JupyterFrontEnd, JupyterFrontEndPlugin } from "@jupyterlab/application";
import { ICommandPalette, showErrorMessage } from "@jupyterlab/apputils";
import { PathExt } from "@jupyterlab/coreutils";
import { ILauncher } from "@jupyterlab/launcher";
import type { Contents } from "@jupyterlab/services";

import { lensIcon } from "./icon";

const COMMAND = "autograd-lens:lessons";
const FOLDER = "autograd-lens-lessons";

export const lessonsPlugin: JupyterFrontEndPlugin<void> = {
  id: "autograd-lens:lessons",
  description: "Opens a copy of the lessons.",
  autoStart: true,
  optional: [ILauncher, ICommandPalette],
  activate(app, launcher: ILauncher | null, palette: ICommandPalette | null) {
    app.commands.addCommand(COMMAND, {
      label: (args) =>
        args.isPalette ? "Open the Autograd Lens Lessons" : "Autograd Lens Lessons",
      caption: `Copy the lessons into ${FOLDER}/ and open the first`,
      icon: (args) => (args.isPalette ? undefined : lensIcon),
      describedBy: { args: { type: "object", properties: { cwd: { type: "string" } } } },
      execute: ({ cwd }) =>
        openLessons(app, typeof cwd === "string" ? cwd : "").catch((error: Error) =>
          showErrorMessage("The lessons could not be copied", error),
        ),
    });
    launcher?.add({ command: COMMAND, category: "Other", rank: 20 });
    palette?.addItem({ command: COMMAND, category: "Autograd Lens", args: { isPalette: true } });
  },
};

async function openLessons(app: JupyterFrontEnd, cwd: string): Promise<unknown> {
  const { contents } = app.serviceManager;
  const list = async (path: string) =>
    ((await contents.get(path)).content as Contents.IModel[]).map(({ name }) => name);
  const lessons = (await import("embedded:lessons")).default;
  const here = await list(cwd);
  // The file browser may be in the lessons' folder already: the first click took it there.
  const parts = cwd.split("/");
  let folder = parts.slice(0, parts.indexOf(FOLDER) + 1).join("/");
  if (here.includes(Object.keys(lessons)[0])) folder = cwd;
  else if (!folder) {
    folder = PathExt.join(cwd, FOLDER);
    if (!here.includes(FOLDER)) await contents.save(folder, { type: "directory" });
  }
  const present = await list(folder);
  for (const [name, content] of Object.entries(lessons)) {
    // A lesson that is already there may hold the reader's answers.
    if (present.includes(name)) continue;
    await contents.save(PathExt.join(folder, name), { type: "file", format: "text", content });
  }
  const path = PathExt.join(folder, Object.keys(lessons)[0]);
  await app.commands.execute("filebrowser:go-to-path", { path, dontShowBrowser: true });
  return app.commands.execute("docmanager:open", { path });
}
